"""What a store knows of each episode: its labels, licence, copies and part."""
