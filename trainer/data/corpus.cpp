#include <array>
#include <random>

#include "trainer/data/samples.hpp"

namespace doctor::train {

// At the default batch size and length, these make 119 batches when packed and 239 when not. So, as with
// most real data, the last step has no batch for one rank, whether there are 2, 3, 4, 5, 6 or 8.
std::vector<Sample> generated_corpus() {
  constexpr std::size_t kSamples = 955;
  constexpr auto kWho = std::to_array({"The fox", "An owl", "My cat", "A heron", "The old dog", "Our hen"});
  constexpr auto kDoes = std::to_array({"finds", "hides", "wants", "drops", "watches", "carries"});
  constexpr auto kWhat =
      std::to_array({"a plum", "the key", "two figs", "a red hat", "the moon", "some bread"});
  std::mt19937 random(2);
  const auto pick = [&](const auto& words) { return words[random() % words.size()]; };

  std::vector<Sample> samples(kSamples);
  for (Sample& sample : samples) {
    for (auto sentences = 1 + random() % 4; sentences > 0; --sentences) {
      for (const char* word : {pick(kWho), pick(kDoes), pick(kWhat)}) {
        if (!sample.text.empty()) sample.text += ' ';
        sample.text += word;
      }
      sample.text += '.';
    }
  }
  return samples;
}

}  // namespace doctor::train
