file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(doctor_analyzer STATIC ${sources})
target_link_libraries(doctor_analyzer PUBLIC fmt::fmt Boost::headers nlohmann_json::nlohmann_json
                      PRIVATE PkgConfig::re2 PkgConfig::zlib PkgConfig::zstd Threads::Threads)
