import numpy as np
import torch

from agnosia_training.inspection.flaws import with_flaws
from agnosia_training.inspection.memory import FoldRegions, ViewMemory, choose_prototypes


def test_prototypes_keep_a_rare_kind_of_region():
    torch.manual_seed(0)
    regions = torch.cat([torch.randn(300, 8), torch.randn(2, 8) + 20])
    prototypes = choose_prototypes(regions, 20, seed=0)
    assert len(prototypes) <= 20
    assert torch.cdist(regions[-2:], prototypes).amin(1).max() < 5


def test_a_fold_that_is_left_out_takes_no_part_in_either_measure():
    torch.manual_seed(0)
    goods = [torch.randn(40, 8) for _ in range(3)]
    folds = [FoldRegions(good, torch.randn(10, 8) + 3, good[:10]) for good in goods]
    memory, regions = ViewMemory(folds), goods[2][:10]
    assert memory(regions)[:, 0].max() < 0.01
    others = torch.cat([fold.prototypes for fold in folds[:2]])
    held_out = memory(regions, without=2)
    torch.testing.assert_close(held_out[:, 0], torch.cdist(regions, others).amin(1))
    assert memory(regions + 3)[:, 1].min() > memory(regions)[:, 1].max()

    folds[2] = folds[2]._replace(flawed=folds[2].flawed - 6)
    torch.testing.assert_close(ViewMemory(folds)(regions, without=2), held_out, atol=1e-3, rtol=0)


def test_flaws_change_only_what_they_cover_and_keep_grey_images_grey():
    for seed in range(20):
        random = np.random.default_rng(seed)
        pixels = random.integers(60, 200, (48, 112, 1), np.uint8).repeat(3, 2)
        drawn, cover = with_flaws(pixels, random)
        assert (drawn == pixels)[cover == 0].all()
        assert (drawn != pixels).any()
        assert not np.ptp(drawn, axis=2).any()
