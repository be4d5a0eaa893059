"""The same answer where plain gradient descent is sound, and a right one where it is not.

`fits` has the rule for a finished fit, `penalty` the one that replaces an unsuitable default, and
`held_out` checks that an optimum does not overfit. `streams` guards `partial_fit`. The solvers know
nothing of any of this.
"""
