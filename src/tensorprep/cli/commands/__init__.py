"""The commands that are not ops. `app.py` lists them."""
