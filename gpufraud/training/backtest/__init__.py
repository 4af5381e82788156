"""Walking forward through a file, with a model trained on what was known as each period began.

`schedule` cuts the periods, `walk` trains and scores, and `results` measures.
"""
