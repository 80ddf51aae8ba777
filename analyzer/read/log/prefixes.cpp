#include "analyzer/read/log/prefixes.hpp"

#include "analyzer/read/log/regex.hpp"

namespace doctor {
namespace {

constexpr std::size_t kMaxLabels = 6;
constexpr std::size_t kMaxStream = 200;

// Times, line numbers and quote marks, which tell no one stream from another.
const Regex& decoration() {
  static const Regex kRegex(
      R"(^\s*(?:\xef\xbb\xbf|\xff\xfe|> |\[\d+\] |\d+\t|\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]*(?:Z|[+-][\d:]+)?\]?:?\s))");
  return kRegex;
}

// Of mpirun, srun, kubectl, Ray, torchrun --tee, pdsh and docker compose. The groups are a task's number.
const Regex& label() {
  static const Regex kRegex(
      R"(^\s*(?:\[\d+,(\d+)\]<std(?:out|err)>:|(\d+):(?: |$)|\[pod/[^\]]*\] ?|\([^()]*pid=\d+[^()]*\) ?|)"
      R"(\[[a-z_]+\d+\]:|[a-z0-9_-]+(?:\.[a-z0-9_-]+)*: |[\w.-]+ +\| ))");
  return kRegex;
}

}  // namespace

std::string without_colours(std::string_view text) {
  // Some viewers drop the escape character, or show it as a caret, and keep the rest.
  static const Regex kColour(R"(\x1b\[[0-9;?]*[A-Za-z]|(?:\^\[)?\[[0-9;]{1,12}m)");
  std::string plain;
  while (const auto match = kColour.find(text)) {
    plain += text.substr(0, (*match)[0].begin() - text.begin());
    text = match->rest;
  }
  return plain.append(text);
}

std::size_t end_of_first_message(std::string_view text) {
  static const Regex kStart(
      R"((?:\[rank\d+\[?\]: ?)*\[[IWEF](?:\d{3,4} [\d:.]+)? \w+\.[ch]pp:\d+\]|(?:\[rank\d+\[?\]: ?)+)");
  const auto first = kStart.find(text);
  const auto second = first ? kStart.find(first->rest) : std::nullopt;
  return second ? (*second)[0].data() - text.data() : text.size();
}

void take_prefixes(Line& line) {
  static const Regex kRanks(R"((?:\[rank(\d+)\[?\]: ?)?\[rank(\d+)\[?\]:)");
  // These begin a message just as a host's name would.
  static const Regex kNoHost(R"(^\s*(?:srun|slurmstepd|error|socket\.timeout|host|rank|exitcode): )");
  const auto ranks = kRanks.find(line.text);
  std::string_view rest = ranks ? line.text.substr(0, (*ranks)[0].data() - line.text.data()) : line.text;
  std::string stream;
  for (std::size_t i = 0; i < kMaxLabels; ++i) {
    if (const auto match = decoration().find(rest)) {
      rest = match->rest;
      continue;
    }
    const auto match = label().find(rest);
    if (!match || kNoHost.is_in((*match)[0])) break;
    if (!line.speaker.task) line.speaker.task = (*match)[1].empty() ? match->rank(2) : match->rank(1);
    stream += without_spaces((*match)[0]);
    rest = match->rest;
  }
  line.speaker.stream = line.file + '\n' + stream.substr(0, kMaxStream);
  line.body = ranks ? ranks->rest : rest;
  line.packed = without_spaces(line.body);
  if (!ranks) return;
  line.speaker.rank = ranks->rank(2);
  line.speaker.doubled = !(*ranks)[1].empty();
}

bool has_cpp_prefix(std::string_view body) {
  static const Regex kPrefix(R"(\[[IWEF](?:\d{3,4} [\d:.]+)? \w+\.[ch]pp:\d+\])");
  return kPrefix.is_in(body);
}

}  // namespace doctor
