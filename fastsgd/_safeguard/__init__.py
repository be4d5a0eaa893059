"""The same answer where plain gradient descent is sound, and a right one where it is not.

`fits` has the rule for a finished fit: `screen` clears most cheaply, and `held_out` checks that the
optimum does not overfit. `stream` guards `partial_fit`. The solvers know nothing of any of this.
"""
