"""Every claim in a simulated world where it is true and in one where it is false, and the width of its intervals."""

from importlib import import_module

import anndata
import numpy as np
import pandas as pd
import pytest
from safetensors.torch import save_file
from scipy.sparse import csr_matrix
from scipy.stats import norm
from simulated import DEPTHS, WORLDS, World, simulate

from cellclaims import Evidence
from checkpoints import gene_id, write_teddy
from helpers import OWN_HEAD, ROOT, edited, opened, with_model

SEED = 0
ONLY_PUBLISHED = ("head_inaccurate", "loss_unlocated")
QUICK = edited(('"P1", "P2"', '"P1"')) + "[probes]\nseeds = 2\n"
PAIRED_ON_STATE = '[pairs]\nembedding = "X_state"\n'
SIGNAL = -2  # the faint column of a simulated embedding that tells the groups apart
TOKEN_MODEL = """
import numpy as np


class Model:
    def embed(self, counts):
        states = counts.toarray()
        states[:, 0] *= {marker_in_mean}
        return dict.fromkeys(["in", "1"], states)

    def summarise_tokens(self, counts, markers, depths):
        mean, tokens = self.embed(counts)["in"], counts.toarray()[:, np.concatenate(markers)]
        return dict.fromkeys(depths, dict(gene_mean=mean, attention=mean, tokens=tokens))


def load(genes, weights):
    return Model()
"""


def at_depths(*depths):
    keys = ", ".join(f'{depth} = "X_{depth}"' for depth in depths)
    return with_model(f'kind = "precomputed"\ndepths = {{ {keys} }}', QUICK)


def simulated(world, cells):
    """With a sharp signal, and in `X_state` an embedding without it, which pairs cells without favouring a model."""
    data = simulate(world, cells, SEED, blur=0.05)
    data.obsm["X_state"] = data.obsm["X_z"][:, :SIGNAL].copy()
    return data, np.random.default_rng([SEED, 2])


def sides(data):
    return data.obs["label"].map({"A": 1, "B1": -1, "B2": -1, "C": 0}).to_numpy(float)


def trained_on(data, cells):
    """Nets take their time by the training cells, and intervals their width by the test cells."""
    data.obs["site"] = np.where(np.arange(len(data)) < cells, "train", "test")
    return data


def with_rna(data, counts):
    numbers = range(counts.shape[1])
    var = pd.DataFrame({"gene_ids": [gene_id(n) for n in numbers]}, [f"GENE{n}" for n in numbers])
    return anndata.AnnData(csr_matrix(counts, dtype=np.float32), data.obs, var, obsm=dict(data.obsm))


def head_loses_gap(folder):
    """Both depths hold the signal in a straight line, and the head keeps 15% of it."""
    data, _ = simulated(WORLDS["loss_in_head"], 1500)
    data.obsm["X_in"] = data.obsm["X_z"]
    return opened(data, folder, at_depths("in", "z"))


def only_z_knows(folder):
    """z holds the signal and the head is faithful, but each cell has another's RNA."""
    data, rng = simulated(WORLDS["no_loss"], 600)
    data.X = data.X[rng.permutation(len(data))]
    return opened(data, folder, at_depths("z"))


def only_head_knows(folder):
    data, _ = simulated(World((), "faithful", depths_with_signal=0), 600)
    return opened(data, folder, at_depths("z"))


def only_a_shrunk_head_knows(folder):
    data, _ = simulated(World((), "faithful", depths_with_signal=0), 600)
    head = data.obsm["head"]
    data.obsm["head"] = head.mean() + 0.4 * (head - head.mean())
    return opened(data, folder, at_depths("z"))


def z_forgets(folder):
    """The RNA and the input hold the signal; z and the head have none. Showing an absence takes many cells."""
    data, _ = simulated(World((), "blind", depths_with_signal=1), 5000)
    return opened(trained_on(data, 1000), folder, at_depths("in", "z"))


def z_flips_signs(folder):
    """z holds the signal times a random sign, and that sign. The input and the head have no signal."""
    data, _ = simulated(WORLDS["nonlinear_signal"], 1500)
    data.obsm["X_in"] = data.obsm["X_state"]
    return opened(data, folder, at_depths("in", "z"))


def z_is_straight_and_wide(folder):
    """The signal is a straight line beside 30 columns of noise, which ridge can ignore and neighbours cannot."""
    data, rng = simulated(WORLDS["no_loss"], 1000)
    data.obsm["X_z"] = np.c_[data.obsm["X_z"], rng.normal(0, 0.05, (len(data), 30))]
    return opened(data, folder, at_depths("z"))


def lookalikes_are_misread(folder):
    """The signal is loud and noisy, so cells of two groups are neighbours only where the noise hides it."""
    data, rng = simulated(WORLDS["no_loss"], 1500)
    data.obsm["X_z"][:, SIGNAL] = 2 * (sides(data) + rng.normal(0, 1, len(data)))
    return opened(data, folder, at_depths("z"))


def only_lookalikes_are_read(folder):
    """Most cells lose the signal, and move far from the other group along axes whose sign tells ridge nothing."""
    data, rng = simulated(WORLDS["no_loss"], 1500)
    moved = rng.random(len(data)) < 0.6
    away = 30 * moved * rng.choice([-1, 1], len(data))
    data.obsm["X_z"][moved, SIGNAL] = 0
    data.obsm["X_z"] = np.c_[data.obsm["X_z"], away * (sides(data) > 0), away * (sides(data) < 0)]
    return opened(data, folder, at_depths("z"))


def ablated(data, folder):
    # These heads differ by seed, and two seeds would leave the intervals one degree of freedom.
    study = edited((OWN_HEAD, "[head]\nablations = true\n"), ("seeds = 2", "seeds = 3"), study=at_depths("z"))
    return opened(trained_on(data, 80), folder, study + PAIRED_ON_STATE)


def standardising_drowns_signal(folder):
    """Two loud columns hold the signal. Standardised, 1,000 faint ones of noise are as loud."""
    data, rng = simulated(WORLDS["no_loss"], 400)
    data.obsm["X_z"] = np.c_[20 * sides(data), 20 * (sides(data) == 0), rng.normal(0, 0.0001, (len(data), 1000))]
    return ablated(data, folder)


def standardising_reveals_signal(folder):
    """z holds the signal alone, too faint for a head that does not standardise."""
    data, _ = simulated(WORLDS["no_loss"], 400)
    data.obsm["X_z"] = 1e-6 * np.c_[sides(data), sides(data) == 0]
    return ablated(data, folder)


def with_marker_gene(folder, marker_in_mean):
    """GENE0 tells the groups apart, and the other genes are noise."""
    data, rng = simulated(WORLDS["no_loss"], 1000)
    counts = np.c_[rng.poisson(100 + 80 * sides(data)), 20 * (sides(data) == 0), rng.poisson(20, (len(data), 3))]
    (folder / "model.py").write_text(TOKEN_MODEL.format(marker_in_mean=marker_in_mean))
    # With one neighbour each, enough cells are in no pair to train the probes.
    settings = f'{PAIRED_ON_STATE}neighbours = 1\n[tokens]\nmarkers = ["GENE0"]\ndepths = ["1"]\n'
    study = with_model('kind = "python"\npath = "model.py"', QUICK) + settings
    return opened(trained_on(with_rna(data, counts), 50), folder, study)


def mean_drops_marker(folder):
    return with_marker_gene(folder, marker_in_mean=0)


def mean_keeps_marker(folder):
    return with_marker_gene(folder, marker_in_mean=1)


def with_set_weights(folder, noise_genes, set_embeddings):
    """A tiny TEDDY with random weights but for its embeddings. Genes 0, 1 and 2 mark A, B and the rest."""
    data, rng = simulated(WORLDS["no_loss"], 600)
    counts = np.c_[sides(data)[:, None] == [1, -1, 0], rng.random((len(data), noise_genes)) < 0.5]
    genes = [gene_id(number) for number in range(counts.shape[1])]
    shape = {"d_model": 8, "nlayers": 1, "ntoken": len(genes) + 2}
    model = write_teddy(folder / "model", genes, dict.fromkeys(genes, 1.0), **shape)
    model["position_embeddings"].weight.data.zero_()
    set_embeddings(model["embeddings"].weight.data)
    save_file(model.state_dict(), folder / "model/model.safetensors")
    study = with_model('kind = "teddy"\npath = "model"\nprecision = "fp32"', QUICK)
    return opened(with_rna(data, counts), folder, f"{study}{PAIRED_ON_STATE}[controls]\nrandom_weights = true")


def weights_mute_noise(folder):
    """Random weights mix the markers with 200 genes of noise in 8 dimensions."""
    return with_set_weights(folder, 200, lambda embeddings: embeddings[3:].zero_())


def weights_confuse_markers(folder):
    """A's marker has the embedding of B's, while random weights have room to keep every gene apart."""
    return with_set_weights(folder, 3, lambda embeddings: embeddings[0].copy_(embeddings[1]))


# For each claim: a world that supports it, one that refutes it, and the parameters that are not the usual ones.
CASES = {
    "beats_baseline": (only_z_knows, z_forgets, {}),
    "beats_random_weights": (weights_mute_noise, weights_confuse_markers, {}),
    "depth_adds": (z_flips_signs, z_forgets, {}),
    "depth_keeps_gap": (z_forgets, z_flips_signs, {"depth": "in"}),
    "head_change_recovers": (
        standardising_drowns_signal,
        standardising_reveals_signal,
        {"variant": "head_unstandardised"},
    ),
    "head_inaccurate": (head_loses_gap, only_head_knows, {}),
    "knn_beats_linear": (z_flips_signs, z_is_straight_and_wide, {"variant": "knn_std"}),
    "lookalike_specific": (lookalikes_are_misread, only_lookalikes_are_read, {}),
    "loss_in_head": (head_loses_gap, z_forgets, {}),
    "loss_in_representation": (z_forgets, only_z_knows, {}),
    "loss_unlocated": (only_a_shrunk_head_knows, head_loses_gap, {}),
    "mlp_beats_head": (z_flips_signs, only_head_knows, {}),
    "mlp_beats_linear": (z_flips_signs, z_is_straight_and_wide, {}),
    "no_loss": (only_z_knows, head_loses_gap, {}),
    "tokens_beat_mean": (mean_drops_marker, mean_keeps_marker, {"variant": "linear_on_tokens", "depth": "1"}),
}


def test_every_claim_has_its_worlds():
    of_an_atlas = {
        "label_transfer",
        "label_transfer_by_label",
        "shown",
        "shown_by_label",
        "batch_mixing",
        "condition_kept",
    }  # which test_atlas.py asks
    assert set(CASES) | of_an_atlas == {path.stem.removeprefix("test_") for path in (ROOT / "claims").glob("test_*.py")}


@pytest.mark.parametrize("verdict", ["supported", "refuted"])
@pytest.mark.parametrize("name", CASES)
def test_a_claim_gets_the_verdict_of_its_world(name, verdict, tmp_path):
    supporting, refuting, parameters = CASES[name]
    world = supporting if verdict == "supported" else refuting
    state, conditions = getattr(import_module(f"cellclaims.claims.test_{name}"), f"test_{name}"), []
    evidence = world(tmp_path)
    if name in ONLY_PUBLISHED:
        evidence = Evidence(tmp_path / "study.toml", method="published")
    state(conditions.append, evidence, **{"depth": "z", "protein": "P1", "pair_set": "all", **parameters})
    assert [condition.verdict for condition in conditions] == [verdict], conditions


UNRELATED = ["P1", "P2", "P3", "P4"]


@pytest.fixture
def unrelated(tmp_path):
    """Each protein has its own noise, and so has each depth's view of it. The head adds next to no error."""
    data, rng = simulated(WORLDS["no_loss"], 2000)
    levels = 6 + sides(data)[:, None] + rng.uniform(-2, 2, (len(data), len(UNRELATED)))
    data.obsm["adt"] = pd.DataFrame(levels, data.obs_names, UNRELATED)
    for depth in DEPTHS:
        data.obsm[f"X_{depth}"] = levels + rng.uniform(-0.7, 0.7, levels.shape)
    data.obsm["head"] = data.obsm["adt"] + rng.normal(0, 0.08, levels.shape)
    study = edited(
        ('["P1"]', str(UNRELATED)),
        ('scale = "clr"', ""),
        ("[groups]", 'protein_scale = "as_is"\n[groups]'),  # CLR would tie the proteins together
        ("seeds = 2", 'seeds = 2\nnonlinear_depths = ["z"]'),  # measurements() would fit an MLP at every depth
        study=QUICK,
    )
    return opened(trained_on(data, 200), tmp_path, study + PAIRED_ON_STATE)


def sidak_factor(members):
    """How much wider than one interval those of so many independent figures are, if they cover all at once."""
    return norm.isf((1 - 0.95 ** (1 / members)) / 2) / norm.isf(0.025)


@pytest.mark.parametrize(
    ("depth", "among", "comparisons"),
    [
        ("z", [], 1),
        ("1", [], len(DEPTHS)),
        ("z", [(f"linear@{depth}", "head") for depth in DEPTHS], len(DEPTHS)),
    ],
    ids=["proteins", "proteins_and_depths", "proteins_and_rivals"],
)
def test_an_interval_widens_with_its_family(depth, among, comparisons, unrelated):
    simultaneous = unrelated.compare("linear", "head", depth, "P1", "all", among=among).skill
    rows = unrelated.measurements().query("metric == 'skill_difference' and readout == 'linear' and versus == 'head'")
    if depth != "z":  # there the two read other embeddings, and are compared on other pairs than the table's
        simultaneous = unrelated.skill("linear", depth, "P1", "all")
        rows = unrelated.measurements().query("metric == 'skill' and readout == 'linear'")
    (pointwise,) = rows[(rows["depth"] == depth) & (rows["protein"] == "P1")].itertuples()
    factor = (simultaneous.high - simultaneous.low) / (pointwise.high - pointwise.low)
    assert simultaneous.value == pytest.approx(pointwise.value)
    # No correction gives 1, the proteins alone 1.27, and the larger families 1.50: the tolerance keeps them apart.
    assert factor == pytest.approx(sidak_factor(len(UNRELATED) * comparisons), abs=0.1)
