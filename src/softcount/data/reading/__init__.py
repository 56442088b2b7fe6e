"""Files as tables.

Each format opens a file as a `Sheet` of blocks. A survey of all the blocks of all the files decides
each column's type, and only then is a block parsed. A small file is the case of one block.
"""
