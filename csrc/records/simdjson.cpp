// Compiles simdjson, whose two source files the build takes from the package pysimdjson.
#include <simdjson.cpp>
