longhaul_test(hub SOURCES hub_cache_test.cpp LINKS longhaul_io)
