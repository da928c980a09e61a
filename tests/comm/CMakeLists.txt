# The product's NCCL transport, compiled against the stand-in's nccl.h.
add_library(longhaul_fake_nccl STATIC fake_nccl/fake_nccl.cpp ${PROJECT_SOURCE_DIR}/src/comm/nccl/nccl_transport.cpp)
target_include_directories(longhaul_fake_nccl PRIVATE fake_nccl PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(longhaul_fake_nccl PUBLIC longhaul_comm PRIVATE MPI::MPI_CXX)
longhaul_use_aten(longhaul_fake_nccl)

longhaul_test(comm ATEN RANKS 4 SOURCES group_test.cpp transport_test.cpp network_test.cpp LINKS longhaul_fake_nccl)
longhaul_test(ledger ATEN SOURCES ledger_test.cpp LINKS longhaul_comm)
