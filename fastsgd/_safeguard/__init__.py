"""The same answer where plain gradient descent is sound, and a right one where it is not.

`verdict` decides on a finished fit: `screen` clears most cheaply, `solver` finds the optimum of the
`objective`, and `held_out` checks that it does not overfit. `stream` guards `partial_fit`.
"""
