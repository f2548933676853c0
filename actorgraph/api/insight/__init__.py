"""What an operator is told about a graph: metrics, health, and why a run waits.

Everything here reads other actors' state by quick copies and never waits for their turn, so that a stuck actor
cannot hang a reader. A copy may be a moment out of date, and the code tolerates that.
"""
