#include "repro/replay/differences.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "analyzer/report/text.hpp"

namespace doctor {
namespace {

using Differences = std::vector<Difference>;

template <typename Add>
void for_each_change(const Variables& before, const Variables& now, Add add) {
  for (const auto& [name, value] : now) {
    const auto old = before.find(name);
    if (old != before.end() && old->second != value) add(name, old->second, value);
  }
}

std::string topic_of_file(const std::filesystem::path& file) {
  constexpr std::array kCode{"", ".py", ".sh"};
  constexpr std::array kSettings{".yaml", ".yml", ".toml", ".cfg", ".ini"};
  if (std::ranges::count(kCode, file.extension().string()) != 0) return "code";
  const bool named_so = file.filename().string().find("config") != std::string::npos;
  return named_so || std::ranges::count(kSettings, file.extension().string()) != 0 ? "configuration" : "data";
}

void add_files(const Course& recorded, const Course& replay, Differences& found) {
  const auto add = [&](const std::string& name, const std::string& /*before*/, const std::string& /*now*/) {
    const Difference changed{topic_of_file(name), name + " has changed"};
    if (std::ranges::count(found, changed) == 0) found.push_back(changed);
  };
  for_each_change(recorded.launch.files, replay.launch.files, add);
  for_each_change(recorded.notes("code"), replay.notes("code"), add);
}

void add_trainers(const Course& recorded, const Course& replay, Differences& found) {
  for_each_change(recorded.notes("trainer"), replay.notes("trainer"),
                  [&](const std::string& name, const std::string& before, const std::string& now) {
                    const std::string change =
                        fmt::format("the trainer's {} is {} and was {}", name, now, before);
                    if (name == "seed" || name == "configuration") found.push_back({name, change});
                    if (name.ends_with("data")) found.push_back({"data", change});
                    if (name == "weights")
                      found.push_back({"data", "the weights of --model_id have changed"});
                  });
}

// These are seen only where the replay has not put the recorded ones back.
void add_seeds(const Course& recorded, const Course& replay, Differences& found) {
  const auto given = [](const Launch& launch) {
    Variables seeds;
    for (const Seed& seed : launch.seeds) {
      if (seed.how == "given")
        seeds[fmt::format("{}'s {} seed {}", seed.process, seed.generator, seed.call + 1)] = seed.value;
    }
    return seeds;
  };
  for_each_change(given(recorded.launch), given(replay.launch),
                  [&](const auto& name, const auto& before, const auto& now) {
                    if (found.empty() || found.back().topic != "seed")
                      found.push_back({"seed", fmt::format("{} is {} and was {}", name, now, before)});
                  });
}

void add_environment(const Launch& recorded, const Launch& replay, Differences& found) {
  Variables either = recorded.environment;
  either.insert(replay.environment.begin(), replay.environment.end());
  for (const std::string& name : either | std::views::keys) {
    const auto value_in = [&](const Launch& launch) {
      return launch.environment.contains(name) ? shell_word(launch.environment.at(name)) : "not set";
    };
    if (value_in(recorded) == value_in(replay)) continue;
    found.push_back({"environment",
                     name.ends_with("PATH")
                         ? name + " has changed"
                         : fmt::format("{} is {} and was {}", name, value_in(replay), value_in(recorded))});
  }
}

}  // namespace

std::string command_line(const std::vector<std::string>& command) {
  std::string line;
  for (const std::string& word : command) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

Differences differences_between(const Course& recorded, const Course& replay) {
  Differences found;
  if (recorded.launch.command != replay.launch.command)
    found.push_back({"command", "it was " + command_line(recorded.launch.command)});
  add_files(recorded, replay, found);
  add_trainers(recorded, replay, found);
  add_seeds(recorded, replay, found);
  if (!recorded.jobs.empty() && !replay.jobs.empty() && recorded.jobs[0].size != replay.jobs[0].size) {
    found.push_back({"layout", fmt::format("the job has {} ranks and had {}", replay.jobs[0].size,
                                           recorded.jobs[0].size)});
  }
  const auto versions = [](const Course& course) {
    Variables all = course.notes("version");
    all["nccl-doctor"] = course.launch.version;
    for (const Rank& rank : course.evidence.ranks) {
      for (const char* name : {"nccl", "cuda", "driver"}) {
        if (rank.device.settings.contains(name)) all.emplace(name, rank.device.settings.at(name));
      }
    }
    return all;
  };
  for_each_change(versions(recorded), versions(replay),
                  [&](const auto& name, const auto& before, const auto& now) {
                    found.push_back({"version", fmt::format("{} is {} and was {}", name, now, before)});
                  });
  add_environment(recorded.launch, replay.launch, found);
  if (recorded.launch.folder != replay.launch.folder)
    found.push_back({"folder", "it was " + recorded.launch.folder});
  return found;
}

}  // namespace doctor
