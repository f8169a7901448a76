.PHONY: editor-programs
editor-programs:
