// The parts of the page. Each is empty if the evidence has nothing for it.
#pragma once

#include "analyzer/report/page/markup.hpp"
#include "analyzer/report/page/scene.hpp"

namespace doctor::page {

Markup finding_section(const Finding& finding, const Sources& sources, bool several_jobs);
Markup diff_section(const Finding& finding);
Markup timeline_section(const Scene& scene);
Markup wait_graph_section(const Scene& scene);
Markup stacks_section(const Scene& scene, const Sources& sources);
Markup ranks_section(const Scene& scene);

// "rank 2", or "ranks 0-4095" with their number where it is hard to see. `ranks` are sorted.
Markup ranks_label(const std::vector<int>& ranks);

}  // namespace doctor::page
