longhaul_test(layouts ATEN RANKS 4 SOURCES layouts_test.cpp family_layouts_test.cpp packed_layouts_test.cpp gpu_choice_test.cpp gpu_step_test.cpp
              inputs_test.cpp
              LINKS longhaul_train longhaul_emulated_cuda longhaul_fake_nccl)
longhaul_test(sequence_ranks ATEN RANKS 4 SOURCES delta_net_test.cpp expert_ranks_test.cpp LINKS longhaul_parallel longhaul_plan longhaul_fake_nccl)
longhaul_test(expert_layouts ATEN RANKS 4 SOURCES expert_layouts_test.cpp
              LINKS longhaul_train longhaul_emulated_cuda longhaul_fake_nccl)
longhaul_test(distillation ATEN RANKS 4 SOURCES divergence_test.cpp teacher_layouts_test.cpp
              LINKS longhaul_train longhaul_emulated_cuda longhaul_fake_nccl)
longhaul_test(pair_layouts ATEN RANKS 4 SOURCES pair_layouts_test.cpp
              LINKS longhaul_train longhaul_emulated_cuda longhaul_fake_nccl)
longhaul_test(tower_layouts ATEN RANKS 4 SOURCES tower_layouts_test.cpp
              LINKS longhaul_train longhaul_emulated_cuda longhaul_fake_nccl)
longhaul_test(fp8_layouts ATEN RANKS 4 SOURCES fp8_test.cpp LINKS longhaul_train longhaul_emulated_cuda longhaul_fake_nccl)
longhaul_test(node_layouts ATEN RANKS 4 SOURCES node_layouts_test.cpp
              LINKS longhaul_train longhaul_emulated_cuda longhaul_fake_nccl)
