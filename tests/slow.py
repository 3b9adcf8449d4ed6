"""A pytest plugin that keeps `make test` short: it marks as slow the long tests, and most cases of the wide ones."""

import zlib

import pytest

# Of each of these tests, one case in so many stays quick. With 0, none does.
ONE_IN = {
    "cuda/test_commands.py::test_doctor_takes_a_step_on_each_gpu_every_time": 0,
    "cuda/test_commands.py::test_ranks_check_their_gpus_together": 0,
    "cuda/test_commands.py::test_ranks_take_the_cpu_if_nothing_agrees": 0,
    "cuda/test_commands.py::test_the_example_trains_on_the_tuned_kernels_to_the_cpus_error": 0,
    "cuda/test_cudnn_plans.py::test_cudnn_plans_every_convolution_as_the_emulator_does": 0,
    "cuda/test_cudnn_plans.py::test_every_net_with_a_convolution_is_planned": 0,
    "cuda/test_kernels.py::test_whole_packs": 4,
    "cuda/test_products.py::test_random_windows": 8,
    "cuda/test_ranks.py::test_ranks_compute_what_one_does": 0,
    "cuda/test_self_check.py::test_every_layer_passes": 8,
    "cuda/test_self_check.py::test_random_nets_pass": 4,
    "cuda/test_steps.py::test_graphs_and_streams_change_no_bit": 4,
    "engine/test_against_tensorflow.py::test_values_and_gradients": 4,
    "engine/test_among_ranks.py::test_ranks_compute_what_one_does": 0,
    "engine/test_boundary.py::test_damaged_programs_and_batches": 0,
    "engine/test_optimisers.py::test_fp32": 2,
    "engine/test_random_graphs.py::test_optimisations_change_no_weight": 6,
    "engine/test_training.py::test_bf16": 4,
    "engine/test_training.py::test_fp32": 3,
    "engine/test_tuned.py::test_gpu_kernels": 8,
    "engine/test_tuned.py::test_gpu_products": 8,
    "engine/test_tuned.py::test_minibatch_of_many_blocks": 4,
    "engine/test_tuned.py::test_onednn": 6,
    "engine/test_tuned.py::test_random_windows": 6,
    "engine/test_tuned.py::test_random_windows_that_lie_far_apart": 6,
    "engine/test_tuned.py::test_vector_kernels": 8,
    "engine/test_tuned.py::test_weights_without_a_bf16_copy": 6,
    "gpu_check/test_gpu_check.py::test_a_broken_card_fails_each_stage_that_uses_it": 0,
    "gpu_check/test_gpu_check.py::test_a_rehearsal_passes": 0,
    "interop/test_tensorflow_providers.py::test_a_program_can_end_in_the_middle_of_a_pass": 0,
    "ranks/test_failures.py::test_a_rank_that_fails_ends_all": 3,
}


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        test, _, case = item.nodeid.removeprefix("tests/").partition("[")
        if test in ONE_IN and (not ONE_IN[test] or zlib.crc32(case.encode()) % ONE_IN[test]):
            item.add_marker(pytest.mark.slow)
