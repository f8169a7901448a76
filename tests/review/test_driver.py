"""What a finished review leaves behind."""

import gc
import weakref

from reflect_lsp.app.project import Project
from reflect_lsp.critique.driver import Review
from reflect_lsp.jobs import Job, Target


async def test_a_finished_review_is_freed_without_the_collector(project, model):
    path = project.write("shop.py", "def total(items):\n    return sum(itmes)\n")
    async with Project(project.root) as opened:
        context = await opened.context()
        review = Review(context, Job((Target(context.head.snapshot(path)),), budget=opened.budget()))
        gc.disable()
        try:
            report = await review.run()
            review = weakref.ref(review)
            assert (review(), len(report.findings), len(model.requests)) == (None, 1, 1)
        finally:
            gc.enable()
