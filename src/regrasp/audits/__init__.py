"""The parts of `regrasp audit`. Each is a pure function of what the store knows.

Figures:
    Usable: An episode is usable if it passed and is neither a failure nor a partial success.
    Effective number: How many equally common values would be as varied. Two large scenes and eight tiny ones come to
        2.0.
    Drift: The percentage of the episodes that would have to be of another kind to meet the plan.
    Operators: Who has qualified, and who differs from what is usual for the task, by 3.5 standard errors or more.
    Labellers: Each pair's agreement and Cohen's kappa.
    Calibration: Its age, and the changes that the gate saw and nobody logged.
    Cost per usable hour: The hours of real episodes and their resets at your price, over the usable hours.
    Gain per 1,000 episodes: The change between runs on training sets of two sizes. Whatever else changed is in it too.
    Pilot: Whether a first batch, chosen with `--where`, meets the plan's limits.
"""
