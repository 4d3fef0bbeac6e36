"""The program mc2-generate, which is built on `mc2.torch`.

It lies beside that package because importing anything inside it loads PyTorch, and `command` must
answer --help at once and name a package that is missing.
"""
