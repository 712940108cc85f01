"""Running work in parallel.

`Pool.map` runs on this machine, and `Pool.spread` on the cluster if there is one. Both keep the order and try lost
items again. On Ray, the files that an item writes in its scratch folder come back with its result. The pool is our own
because the standard one cannot say which item crashed a worker, cannot stop one that hangs, and runs the user's script
again.
"""
