"""Training: gradients that do not depend on the split of a batch, and what needs all of a
sharded model.

    trainer -> gradient_sum -> parameter_sum -> binned (adds the samples)
                            -> exact_mode, module_forwards (fix the bits of one)
                               -> routes, derivatives, backward, optimizers (call the ops)
"""
