// Times many of our configs on many problems, as data for the cost model.
//
//   sweep BREADTH SECONDS < problems > results
//
// Both are JSON Lines. A problem may carry "configs" to time in place of the BREADTH first candidates, "vary"
// to add the launch variants of that many of the fastest, and "behind_kernel" to time each call behind a
// small one.
#include <fmt/format.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/problem.hpp"
#include "gemm/candidates.hpp"
#include "gemm/plain.hpp"
#include "gpu/cubin_cache.hpp"
#include "tune/gemm_search.hpp"

namespace warpwright {
namespace {

struct Job {
  Json request;
  gemm::Task task;
  std::vector<gemm::GemmConfig> configs;
};

std::vector<Job> read_jobs(std::size_t breadth) {
  const Ceilings ceilings = ceilings_for(gpu::device(0), default_store_folder());
  std::vector<Job> jobs;
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    Job& job = jobs.emplace_back(Job{request, {canonical(problem_from_json(request)), gpu::device(0)}});
    job.configs = tune::shortlist(job.task, ceilings, request.value("breadth", breadth));
    for (const Json& config : request.value("configs", Json::array()))
      job.configs.push_back(gemm::config_from_json(config));
  }
  return jobs;
}

Json run(Job& job, Stream stream) {
  const gemm::Task& task = job.task;
  gemm::Testbed testbed(task, {}, stream);
  tune::Contest contest(testbed, stream);
  const gpu::Buffer scratch(8192);
  const auto placed = [&](tune::Entrant entrant) {
    if (!job.request.value("behind_kernel", false)) return entrant;
    entrant.prepare = [&, prepare = entrant.prepare]() -> gpu::Contender {
      return [&, call = prepare()](int index, Stream on) {
        gemm::fill_normal(task.device, {scratch.data(), Element::bf16, 4096, 1, 1}, on);
        call(index, on);
      };
    };
    return entrant;
  };
  const auto enter_from = [&](std::size_t first) {
    std::vector<tune::Entrant> entrants;
    for (std::size_t i = first; i < job.configs.size(); ++i) {
      entrants.push_back(placed(tune::native_entrant(job.configs[i], task, testbed)));
    }
    return contest.enter(entrants);
  };

  std::vector<std::size_t> field = contest.enter({placed(tune::vendor_entrant(std::nullopt, task, testbed))});
  std::ranges::copy(enter_from(0), std::back_inserter(field));
  if (const auto varied = job.request.value("vary", std::size_t{0}); varied > 0) {
    const std::size_t first = job.configs.size();
    auto fastest = contest.race(field, tune::kScreening);
    std::erase(fastest, 0);
    fastest.resize(std::min(varied, fastest.size()));
    for (const std::size_t entrant : fastest) {
      std::ranges::copy(gemm::launch_variants(job.configs[entrant - 1], task),
                        std::back_inserter(job.configs));
    }
    std::ranges::copy(enter_from(first), std::back_inserter(field));
  }
  contest.race(field, {.lap_us = 400, .rounds = 6, .warm_up_us = 80e3});

  Json result = job.request;
  result["gpu"] = task.device.name;
  result["configs"] = Json::array();
  for (std::size_t entrant = 0; entrant < contest.standings().size(); ++entrant) {
    const tune::Standing& standing = contest.standings()[entrant];
    Json row = entrant == 0 ? Json::object() : gemm::config_to_json(job.configs[entrant - 1]);
    row["name"] = standing.name;
    row[standing.timing ? "time_us" : "failure"] =
        standing.timing ? Json(standing.timing->time_us) : Json(standing.failure);
    (entrant == 0 ? result["vendor"] : result["configs"].emplace_back()) = row;
  }
  return result;
}

void sweep(std::size_t breadth, std::chrono::seconds budget) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<Job> jobs = read_jobs(breadth);
  std::vector<gpu::KernelSource> sources = gemm::plain_sources(gpu::device(0).architecture);
  for (const Job& job : jobs) {
    for (const gemm::GemmConfig& config : job.configs)
      sources.push_back(gemm::kernel_source(config, job.task.problem));
  }
  if (budget.count() == 0) {
    gpu::obtain_cubins(sources);
    return;
  }
  const gpu::CompileAhead ahead(std::move(sources));
  const gpu::DeviceScope scope(0);
  const gpu::OwnedStream stream = gpu::make_stream();
  for (Job& job : jobs) {
    if (std::chrono::steady_clock::now() - start > budget) break;
    Json result = run(job, stream.get());
    result["at_s"] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    result["compilations"] = gpu::compilation_count();
    std::cout << result.dump() << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace warpwright

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::invalid_argument("usage: sweep BREADTH SECONDS < problems > results");
    warpwright::sweep(std::stoul(argv[1]), std::chrono::seconds(std::stoi(argv[2])));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "sweep: " << error.what() << '\n';
    return 1;
  }
}
