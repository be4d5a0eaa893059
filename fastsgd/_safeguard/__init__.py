"""The same answer where plain gradient descent is sound, and a right one where it is not.

`fits` has the rule for a finished fit and its default penalty, and `quality` says whether another
model is better to use. `streams` guards `partial_fit`. The solvers know nothing of any of this.
"""
