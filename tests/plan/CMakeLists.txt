longhaul_test(plan SOURCES batch_test.cpp choose_test.cpp expert_tiles_test.cpp experts_test.cpp frozen_test.cpp layout_test.cpp lengths_test.cpp nodes_test.cpp shortage_test.cpp
              shared_prompt_test.cpp token_shard_test.cpp towers_test.cpp LINKS longhaul_plan)
