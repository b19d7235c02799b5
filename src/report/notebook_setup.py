# Run this notebook in a copy of the run's workspace. This cell makes Jupyter behave as the sandbox did.
def _set_up() -> None:
    import builtins
    import os
    import subprocess
    import sys
    import tempfile

    workspace = os.getcwd()
    os.environ["FARADAY_OUTPUTS"] = os.path.join(workspace, "agent_outputs")
    os.makedirs(os.environ["FARADAY_OUTPUTS"], exist_ok=True)

    def bash(_: str, script: str) -> None:
        # A file, since a background process would keep a pipe open.
        with tempfile.TemporaryFile("w+", errors="replace") as output, open(os.devnull) as nothing:
            code = subprocess.call(["bash", "-c", script], cwd=workspace, stdin=nothing, stdout=output, stderr=output)
            output.seek(0)
            print(output.read(), end="")
        if code:
            raise ChildProcessError(f"The command exited with code {code}.")

    shell = vars(builtins)["get_ipython"]()
    shell.register_magic_function(bash, "cell")
    # Jupyter's own would end the kernel.
    shell.user_ns.update(exit=sys.exit, quit=sys.exit)


_set_up()
