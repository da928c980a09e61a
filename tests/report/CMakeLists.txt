longhaul_test(report SOURCES report_test.cpp LINKS longhaul_report)
