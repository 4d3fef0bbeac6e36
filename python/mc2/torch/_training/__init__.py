"""Training: gradients that do not depend on the split of a batch, and what needs all of a
sharded model.

    trainer -> gradient_sum -> binned (adds the samples)
                            -> exact_mode (fixes the bits of one) -> backward
"""
