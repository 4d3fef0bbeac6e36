"""The parts of training that need all of a sharded model: clipping gradients, and saving.

They are collectives, so all ranks must call them.
"""
