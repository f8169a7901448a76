"""Reads the versions of a repository, and finds what differs between them."""

from reflect_lsp.repo.change import Change
from reflect_lsp.repo.history import History
from reflect_lsp.repo.revision import Revision, Tree
from reflect_lsp.repo.stored_tree import StoredTree
from reflect_lsp.repo.work_tree import Checkout, WorkTree
