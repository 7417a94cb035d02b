find_package(TBB REQUIRED)
find_package(hwy REQUIRED)
find_package(spdlog REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
