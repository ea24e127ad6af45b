cmake_minimum_required(VERSION 3.16)
project(bank LANGUAGES CXX)

find_package(nearpage 0.2 REQUIRED)
find_package(Threads REQUIRED)

add_executable(bank bank.cpp)
target_compile_features(bank PRIVATE cxx_std_17)
# nearpage::static is the static library.
target_link_libraries(bank PRIVATE nearpage::nearpage Threads::Threads)
