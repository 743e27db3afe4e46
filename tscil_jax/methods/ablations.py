"""PTMs-TSCIL with a part dropped or swapped: the paper's Table VI and Figure 5."""

from tscil_jax import stages
from tscil_jax.methods.method import Method
from tscil_jax.methods.ptms import ptms_tscil

_DRIFT_NETWORK = ("start_drift_network", "drift_loss", "refine_drift_network")


def ptms_base() -> Method:
    """Table VI's Base: stage I alone, with distillation and no drift network."""
    return ptms_uct().without("rescale_head", "retrain_classifier").named("ptms_base")


def ptms_uct() -> Method:
    """Table VI's Base+UCT: the head is retrained, on prototypes that never move."""
    return ptms_tscil().without(*_DRIFT_NETWORK, "move_prototypes").named("ptms_uct")


def ptms_uct_dcn() -> Method:
    """Table VI's Base+UCT+DCN, which is the whole method."""
    return ptms_tscil().named("ptms_uct_dcn")


def ptms_no_update() -> Method:
    """Figure 5's Default, which is Table VI's Base+UCT."""
    return ptms_uct().named("ptms_no_update")


def ptms_sdc() -> Method:
    """Figure 5's SDC: SSIAT's estimate of the drift moves the prototypes."""
    swapped = ptms_tscil().replace("move_prototypes", stages.compensate_drift())
    return swapped.without(*_DRIFT_NETWORK).named("ptms_sdc")


def ptms_s1_only() -> Method:
    """Figure 5's S1-only: the drift network learns in stage I alone."""
    return ptms_tscil().without("refine_drift_network").named("ptms_s1_only")


def ptms_s2_only() -> Method:
    """Figure 5's S2-only: the drift network learns in stage II alone."""
    return ptms_tscil().without("drift_loss").named("ptms_s2_only")


def ptms_s1_loss_s2() -> Method:
    """Figure 5's S1-loss+S2: stage I has the drift loss, but stage II starts from the identity."""
    restart = stages.start_drift_network().named("restart_drift_network")
    return ptms_tscil().insert_before("refine_drift_network", restart).named("ptms_s1_loss_s2")


def ptms_s1_s2() -> Method:
    """Figure 5's S1+S2, which is the whole method."""
    return ptms_tscil().named("ptms_s1_s2")
