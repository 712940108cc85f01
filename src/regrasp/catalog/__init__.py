"""What a store knows of each episode: its labels, licence, copies and part.

Splits, releases and audits work on an `EpisodeTable`, which has the `episodes` view as columns, so 100,000 episodes
need no loop over rows. A release is read at its own commit, and its weights and repairs are plain data. A plain dataset
is audited in a temporary store that links to it. Another source of advice on what to collect is a function in
`audits/needs.py`.
"""
