"""The supplement's Algorithm 1, on tensors. Read it in this order:

schedule    DDIM's step
learning    part 1, multi-concept inversion: the reference becomes c_ref
inversion   part 2, pivotal tuning inversion: the content becomes z*_i and u_i
control     which attention the concept's pass takes from the content's
fusion      part 3, content-concept fusion: the result z_T

ε(z, t, c) is `model.noise`, ∅ is `model.empty`, and w is the guidance.
"""
