# The sandbox puts every figure in agent_outputs, also one that is only shown. This cell does so with the same code.
def _save_figures(sources: "dict[str, str]") -> None:
    import atexit
    import builtins
    import importlib
    import os
    import pathlib
    import shutil
    import sys
    import tempfile
    from typing import Any

    if "faraday_notebook" in sys.modules:
        return
    site = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, site, ignore_errors=True)
    package = pathlib.Path(site, "faraday_notebook")
    package.mkdir()
    for name, source in {"__init__": "", **sources}.items():
        (package / f"{name}.py").write_text(source, "utf-8")

    # For the scripts that cells start.
    start = "from faraday_notebook import hooks\nhooks.start_script(__file__)\n"
    pathlib.Path(site, "sitecustomize.py").write_text(start)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    os.environ["MPLBACKEND"] = "Agg"

    sys.path.append(site)
    hooks: Any = importlib.import_module("faraday_notebook.hooks")
    figures: Any = importlib.import_module("faraday_notebook.figures")
    hooks.install()
    shell = vars(builtins)["get_ipython"]()
    keep, format_value = figures._keep, shell.display_formatter.format

    def keep_and_show(figure: Any) -> None:
        keep(figure)
        if png := importlib.import_module("IPython.core.pylabtools").print_figure(figure, "png", base64=True):
            shell.display_pub.publish({"image/png": png})
        # Drawing it has not changed it.
        figure.stale = False

    def keep_and_format(value: object, *arguments: object, **options: object) -> Any:
        figures.display(value)
        return format_value(value, *arguments, **options)

    figures._keep, shell.display_formatter.format = keep_and_show, keep_and_format
    shell.events.register("post_execute", figures.finish)
