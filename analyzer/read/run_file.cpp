#include "analyzer/read/run_file.hpp"

#include <fmt/format.h>

#include "analyzer/read/own_json.hpp"
#include "analyzer/read/trace_file.hpp"
#include "analyzer/report/finding_json.hpp"

namespace doctor {
namespace {

std::vector<SourceLine::Block> blocks_from_json(const Json& json) {
  std::vector<SourceLine::Block> blocks;
  for (const Json& block : json) blocks.push_back({block.at("line"), block.at("text")});
  return blocks;
}

Json blocks_to_json(const std::vector<SourceLine::Block>& blocks) {
  Json json = Json::array();
  for (const SourceLine::Block& block : blocks) json.push_back({{"line", block.line}, {"text", block.text}});
  return json;
}

RunFile decode(const Json& json) {
  if (const auto version = json.at("format").get<std::uint32_t>(); version != kDumpVersion) {
    throw std::runtime_error(
        fmt::format("it is in format {} and this nccl-doctor reads format {}; upgrade nccl-doctor", version,
                    kDumpVersion));
  }
  RunFile run{.started = json.at("started_unix_ms"), .rings = json.at("rings")};
  constexpr std::int64_t kLatest = std::int64_t{1} << 62;
  if (const auto offset = optional_from<std::int64_t>(json.value("clock_offset_ns", Json())))
    run.clock_offset = Duration(std::clamp(*offset, -kLatest / 2, kLatest));
  run.shared_run = json.value("shared_run", "");
  run.term = json.value("term", 0);
  run.facts.stall_timeout = Duration(json.at("stall_timeout_ns").get<std::int64_t>());
  run.facts.exit_status = optional_from<int>(json.at("exit_status"));
  if (const auto time = optional_from<std::int64_t>(json.at("interrupted_ns")))
    run.facts.interrupted = Time(*time);
  run.facts.aborted = json.at("aborted");
  for (const Json& finding : json.at("findings")) run.findings.push_back(finding_from_json(finding));
  for (const Json& source : json.value("sources", Json::array())) {
    SourceLine& line = run.facts.sources[{source.at("file"), source.at("line")}];
    line.text = source.at("text");
    line.blocks = blocks_from_json(source.at("blocks"));
    line.guards = blocks_from_json(source.value("guards", Json::array()));
  }
  for (const Json& fault : json.value("gpu_faults", Json::array()))
    run.facts.gpu_faults.push_back({fault.at("gpu"), fault.at("what")});
  run.facts.ras_status = json.value("ras_status", "");
  return run;
}

}  // namespace

std::string encode_run_file(const RunFile& run) {
  Json findings = Json::array();
  for (const Finding& finding : run.findings) findings.push_back(finding_to_json(finding));
  Json sources = Json::array();
  for (const auto& [place, line] : run.facts.sources) {
    sources.push_back({{"file", place.first},
                       {"line", place.second},
                       {"text", line.text},
                       {"blocks", blocks_to_json(line.blocks)},
                       {"guards", blocks_to_json(line.guards)}});
  }
  Json gpu_faults = Json::array();
  for (const auto& [gpu, what] : run.facts.gpu_faults) gpu_faults.push_back({{"gpu", gpu}, {"what", what}});
  return dump({{"format", kDumpVersion},
               {"started_unix_ms", run.started},
               {"rings", run.rings},
               {"clock_offset_ns", run.clock_offset ? Json(run.clock_offset->count()) : Json()},
               {"shared_run", run.shared_run},
               {"term", run.term},
               {"stall_timeout_ns", run.facts.stall_timeout.count()},
               {"exit_status", or_null(run.facts.exit_status)},
               {"interrupted_ns", run.facts.interrupted ? Json(run.facts.interrupted->count()) : Json()},
               {"aborted", run.facts.aborted},
               {"findings", findings},
               {"sources", sources},
               {"gpu_faults", gpu_faults},
               {"ras_status", run.facts.ras_status}});
}

RunFile read_run_file(const std::filesystem::path& path) {
  try {
    return decode(read_own_json(path));
  } catch (const Json::exception&) {
    throw std::runtime_error("it is not the run file of an nccl-doctor dump");
  }
}

}  // namespace doctor
