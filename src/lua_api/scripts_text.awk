# Writes scripts_text.h from the Lua files that it is given. `make scripts` runs it.
BEGIN {
  print "/*"
  print " * Written by `make scripts` from lua/executors/builtin: do not edit. It is kept with the sources"
  print " * so that no build needs a generator. Lines that hold only a comment are left empty."
  print " */"
  print "/* clang-format off */"
  print "#ifndef LUA_API_SCRIPTS_TEXT_H\n#define LUA_API_SCRIPTS_TEXT_H\n"
  print "typedef struct {\n  const char *name;\n  const char *const *lines; /* ends with NULL */\n} Script;"
}

FNR == 1 {
  if (table) print "0};"
  name = FILENAME
  gsub(/^.*\/|\.lua$/, "", name)
  table = table "{\"" name "\", SCRIPT_" toupper(name) "},\n"
  print "\nstatic const char *const SCRIPT_" toupper(name) "[] = {"
}

{
  sub(/^ +/, "")
  sub(/^--([^[].*)?$/, "")
  gsub(/[\\"?]/, "\\\\&")
  print "\"" $0 "\\n\","
}

END { print "0};\n\nstatic const Script SCRIPTS[] = {\n" table "{0}};\n\n#endif" }
