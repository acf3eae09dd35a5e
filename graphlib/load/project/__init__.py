"""Finds a project's PyTorch modules, and checks each with arguments and inputs that the project itself gives.

files.py and index.py run nothing. The rest runs inside the wall, and only the statements that a class needs.
"""
