# Writes src/executors.c with the files that it includes in their places. Run it in src.

# Each file is written once; or once in each branch of executors.c, which chooses the system.
function write_file(path, is_top,    line, name, other) {
  while ((getline line < path) > 0) {
    if (is_top && line ~ /^#if/) depth++
    if (is_top && line ~ /^#(else|endif)/)
      for (other in written) if (written[other] > depth) written[other] = 0
    if (is_top && line ~ /^#endif/) depth--
    if (line !~ /^#include "/ || line ~ /"executors\.h"/) {
      print line
      continue
    }
    split(line, name, "\"")
    if (written[name[2]]) continue
    written[name[2]] = depth + 1
    print "\n/* ==== " name[2] " ==== */"
    write_file(name[2], 0)
  }
  close(path)
}

BEGIN {
  print "/* executors, written by `make amalgamation`. Compile it as C11, with Lua's headers."
  while ((getline line < "../LICENSE") > 0) print (line == "" ? " *" : " * " line)
  print " */"
  write_file("executors.c", 1)
}
