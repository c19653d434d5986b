// Each command adds itself to the program, and runs from its CLI11 callback. Failures are thrown.
#pragma once

#include <CLI/App.hpp>

namespace warpwright::cli {

void add_bench(CLI::App& app);
void add_calibrate(CLI::App& app);
void add_doctor(CLI::App& app);
void add_store(CLI::App& app);
void add_tune(CLI::App& app);
void add_estimate(CLI::App& app);
void add_forecast(CLI::App& app);
void add_mfu(CLI::App& app);
void add_report(CLI::App& app);
void add_shapes(CLI::App& app);
void add_roofline(CLI::App& app);
void add_trace(CLI::App& app);
void add_vendor(CLI::App& app);

}  // namespace warpwright::cli
