import os

config = {name: os.environ.get(f"MODAL_{name.upper()}") for name in ("token_id", "token_secret")}
