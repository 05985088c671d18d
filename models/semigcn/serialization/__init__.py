"""The file formats. Each names its keys here, so that renaming an attribute cannot change what a file means."""
