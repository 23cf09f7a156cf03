-- Stands in for lua-system, which busted needs, where that C module has not been built.
return { gettime = os.time, monotime = os.time }
