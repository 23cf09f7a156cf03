-- Stands in for lua-term, which busted needs, where that C module has not been built.
return { isatty = function() return false end }
