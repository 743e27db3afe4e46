"""The published methods, each a short chain of stages."""

from tscil_jax.methods.ablations import (
    ptms_base,
    ptms_no_update,
    ptms_s1_loss_s2,
    ptms_s1_only,
    ptms_s1_s2,
    ptms_s2_only,
    ptms_sdc,
    ptms_uct,
    ptms_uct_dcn,
)
from tscil_jax.methods.benchmark import aser, clops, dt2w, finetune, joint, lwf
from tscil_jax.methods.closed_form import analytic, analytic_fast
from tscil_jax.methods.method import Method
from tscil_jax.methods.pretrained import adam_adapter, adam_ssf, simplecil, slca, ssiat
from tscil_jax.methods.ptms import ptms_plus, ptms_tscil
from tscil_jax.methods.scratch import from_scratch

METHODS = {
    factory.__name__: factory
    for factory in (
        *(ptms_tscil, joint, finetune, lwf, dt2w, aser, clops),
        *(slca, simplecil, adam_ssf, adam_adapter, ssiat),
        *(ptms_base, ptms_uct, ptms_uct_dcn, ptms_no_update, ptms_sdc),
        *(ptms_s1_only, ptms_s2_only, ptms_s1_loss_s2, ptms_s1_s2),
        *(ptms_plus, analytic, analytic_fast),
    )
}
"""The methods that a config can give by name."""

__all__ = ["METHODS", "Method", "from_scratch", *METHODS]
