#include "analyzer/cause/quotes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace doctor {

std::string quote(const LogLine& line) {
  return fmt::format("{}:{}: {}", line.file, line.number, line.text);
}

void quote_log(const Situation& situation, Finding& finding) {
  constexpr std::size_t kMostQuoted = 8;
  const std::size_t limit = finding.clues.size() + kMostQuoted;
  // One line for each of the first symptoms in `lines`.
  const auto add = [&](const std::vector<LogLine>& lines, std::size_t most, bool endings_too) {
    std::set<Symptom> shown;
    for (const LogLine& line : lines) {
      const bool ending = line.symptom == Symptom::failed || line.symptom == Symptom::terminated ||
                          line.symptom == Symptom::clean_exit;
      if ((ending && !endings_too) || shown.size() == most || !shown.insert(line.symptom).second) continue;
      if (finding.clues.size() < limit && std::ranges::count(finding.clues, quote(line)) == 0)
        finding.clues.push_back(quote(line));
    }
  };
  for (const Side& side : finding.sides) {
    const auto spoke = std::ranges::find_if(side.ranks, [&](int number) {
      return situation.job.rank(number) != nullptr && !situation.job.rank(number)->logged.empty();
    });
    if (spoke != side.ranks.end())
      add(situation.job.rank(*spoke)->logged, 2, std::ranges::count(finding.culprit_ranks, *spoke) != 0);
  }
  add(situation.run.logged, 3, finding.sides.empty());
}

}  // namespace doctor
