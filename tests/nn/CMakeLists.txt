longhaul_test(nn ATEN SOURCES autograd_test.cpp delta_net_test.cpp experts_test.cpp preference_loss_test.cpp LINKS longhaul_objective)
