"""Labels carried from a few examples to every episode: phases, outcomes, causes and searches."""
