/* Pools, futures, userdata and buffers between C and Lua. */
#include "api_support.h"

#define TYPE(...) OPTIONS(executors_userdata_type, __VA_ARGS__)

SPEC(a_pool_and_a_future_made_in_c_work_in_lua) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *future = submit(pool, count_run, &probe, NULL);
  expose(L, pool);
  OK(executors_push_future(L, future));
  OK(executors_push_future(L, future));
  CHECK(lua_rawequal(L, 1, 2));
  lua_setglobal(L, "Future");
  lua_pop(L, 1);
  executors_future_release(future);
  executors_pool_release(pool);
  CHECK(run_chunk(L, "collectgarbage() assert(select('#', Future:get()) == 0) "
                     "assert(Future:thenApply(function() return 1 end):get() == 1) "
                     "assert(Pool:submit(E.currentPool):get() == Pool)"));
  close_host(L, NULL);
}

SPEC(a_pool_and_a_future_made_in_lua_work_in_c) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  CHECK(run_chunk(L, "local pool = E.newFixedThreadPool(1) "
                     "return pool, pool:submit(math.abs, -3), io.stdout, 1"));
  executors_pool *pool = executors_to_pool(L, 1);
  executors_future *future = executors_to_future(L, -3);
  for (int index = 1; index <= 5; index++) {
    CHECK(index == 1 || !executors_to_pool(L, index));
    CHECK(index == 2 || !executors_to_future(L, index));
    CHECK(!executors_to_buffer(L, index, NULL, NULL));
  }
  lua_settop(L, 0);
  lua_gc(L, LUA_GCCOLLECT);
  OK(executors_get(L, future, FOREVER, NULL));
  CHECK(lua_tointeger(L, -1) == 3);
  lua_pop(L, 1);
  executors_future_release(future);
  OK(finish(submit(pool, count_run, &probe, NULL)));
  close_host(L, pool);
}

SPEC(a_lua_task_submitted_from_c_sees_the_hosts_globals_and_settings) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_future *future = NULL;
  CHECK(run_chunk(L, "Speed, math.factor = 6, 7 return function() return Speed * math.factor end"));
  OK(executors_submit_lua(L, pool, 0, NULL, &future));
  OK(executors_get(L, future, FOREVER, NULL));
  CHECK(lua_tointeger(L, -1) == 42);
  lua_pop(L, 1);
  executors_future_release(future);
  close_host(L, pool);
}

static int new_point(lua_State *L) {
  lua_Integer x = luaL_checkinteger(L, 1);
  *(lua_Integer *)lua_newuserdatauv(L, sizeof x, 0) = x;
  luaL_setmetatable(L, "Point");
  return 1;
}

static int move_point(lua_State *L) {
  lua_Integer *x = luaL_checkudata(L, 1, "Point");
  lua_pushinteger(L, *x += luaL_checkinteger(L, 2));
  return 1;
}

static void open_points(lua_State *L, void *unused) {
  (void)unused;
  luaL_newmetatable(L, "Point");
  lua_pop(L, 1);
  lua_register(L, "Point", new_point);
  lua_register(L, "move", move_point);
  OK(executors_share_userdata(L, TYPE(.name = "Point")));
}

SPEC(plain_userdata_crosses_by_copy) {
  lua_State *L = open_host(HOST(.open_state = open_points));
  open_points(L, NULL);
  CHECK(run_chunk(L, "local pool, sent = E.newFixedThreadPool(1), Point(1) "
                     "local back = pool:submit(function(a, b) "
                     "  assert(a == b) move(a, 10) return a end, sent, sent):get() "
                     "assert(move(sent, 0) == 1 and move(back, 0) == 11)"));
  close_host(L, NULL);
}

SPEC(userdata_cannot_reach_a_state_without_its_metatable) {
  lua_State *L = open_host(NULL);
  open_points(L, NULL);
  CHECK(run_chunk(L, "local future = E.newFixedThreadPool(1):submit(type, Point(1)) "
                     "local _, err = pcall(future.get, future) "
                     "assert(err.kind == 'transfer' and err.message:find('Point'), err)"));
  close_host(L, NULL);
}

typedef struct {
  atomic_int references, uses;
  bool is_private;
} Mesh;

static Mesh *mesh_at(lua_State *L, int index) {
  return *(Mesh **)luaL_checkudata(L, index, "Mesh");
}

static void *pack_mesh(lua_State *L, int index) {
  Mesh *mesh = mesh_at(L, index);
  if (mesh->is_private) return NULL;
  mesh->references++;
  return mesh;
}

static void push_mesh(lua_State *L, void *mesh) {
  *(Mesh **)lua_newuserdatauv(L, sizeof(Mesh *), 0) = mesh;
  ((Mesh *)mesh)->references++;
  luaL_setmetatable(L, "Mesh");
}

static void release_mesh(void *mesh) { CHECK(((Mesh *)mesh)->references-- > 0); }

static int collect_mesh(lua_State *L) {
  release_mesh(mesh_at(L, 1));
  return 0;
}

static int use_mesh(lua_State *L) {
  mesh_at(L, 1)->uses++;
  return 1;
}

static void open_meshes(lua_State *L, void *unused) {
  (void)unused;
  luaL_newmetatable(L, "Mesh");
  luaL_setfuncs(L, (luaL_Reg[]){{"__gc", collect_mesh}, {"__call", use_mesh}, {0}}, 0);
  lua_pop(L, 1);
  OK(executors_share_userdata(
      L, TYPE(.name = "Mesh", .pack = pack_mesh, .unpack = push_mesh, .release = release_mesh)));
}

static lua_State *host_with_mesh(Mesh *mesh) {
  lua_State *L = open_host(HOST(.open_state = open_meshes));
  open_meshes(L, NULL);
  push_mesh(L, mesh);
  lua_setglobal(L, "Mesh");
  return L;
}

SPEC(counted_userdata_is_shared_and_every_reference_is_given_up) {
  Mesh mesh = {0};
  lua_State *L = host_with_mesh(&mesh);
  CHECK(run_chunk(L, "local pool, mesh = E.newFixedThreadPool(2), Mesh "
                     "for _ = 1, 50 do "
                     "  local future = pool:submit(function() return mesh() end) "
                     "  future:get()() future:get()() "
                     "  pool:submit(type, mesh):cancel() "
                     "  assert(not pcall(pool.submit, pool, type, mesh, coroutine.running())) "
                     "end"));
  close_host(L, NULL);
  CHECK(mesh.uses == 150 && mesh.references == 0);
}

SPEC(pack_may_refuse) {
  Mesh mesh = {.is_private = true};
  lua_State *L = host_with_mesh(&mesh);
  CHECK(run_chunk(L, "local pool = E.newFixedThreadPool(1) "
                     "local _, err = pcall(pool.submit, pool, type, { mesh = Mesh }) "
                     "assert(err.kind == 'transfer' and err.path == 'argument #1.mesh', err)"));
  close_host(L, NULL);
  CHECK(mesh.references == 0);
}

SPEC(unsound_userdata_types_are_refused) {
  lua_State *L = open_host(NULL);
  INVALID(executors_share_userdata(L, NULL), "name");
  INVALID(executors_share_userdata(L, TYPE(.name = "Mesh")), "no metatable");
  INVALID(executors_share_userdata(L, TYPE(.name = LUA_FILEHANDLE)), "__gc");
  INVALID(executors_share_userdata(L, TYPE(.name = LUA_FILEHANDLE, .pack = pack_mesh)), "unpack");
  close_host(L, NULL);
}

SPEC(tasks_write_the_hosts_memory_which_is_released_after_its_last_use) {
  Probe probe = {0};
  float heights[3] = {1, 2, 3};
  lua_State *L = open_host(NULL);
  OK(executors_push_buffer(L, EXECUTORS_F32, heights, 3, count_release, &probe));
  lua_setglobal(L, "Heights");
  CHECK(run_chunk(L, "Pool, Gate = E.newFixedThreadPool(1), E.newCountDownLatch(1) "
                     "Pool:execute(function(gate, b) gate:await() "
                     "  for i = 1, #b do b[i] = b[i] / 2 end end, Gate, Heights) "
                     "Heights = nil collectgarbage()"));
  CHECK(counter_get(&probe.releases) == 0);
  CHECK(run_chunk(L, "Gate:countDown() Pool:close()"));
  CHECK(counter_get(&probe.releases) == 1 && heights[0] == 0.5F && heights[2] == 1.5F);
  close_host(L, NULL);
  CHECK(probe.releases.value == 1);
}

SPEC(the_host_reads_a_buffer_of_each_type_made_in_lua) {
  executors_element type;
  size_t length;
  lua_State *L = open_host(NULL);
  CHECK(run_chunk(L, "local function new(t) local b = E.newBuffer(t, 4) b[4] = 9 return b end "
                     "return new 'u8', new 'i32', new 'i64', new 'f32', new 'f64'"));
  for (int i = 0; i < 5; i++)
    CHECK(executors_to_buffer(L, i + 1, &type, &length) && (int)type == i && length == 4);
  CHECK(((int32_t *)executors_to_buffer(L, 2, NULL, NULL))[3] == 9);
  CHECK(((double *)executors_to_buffer(L, -1, NULL, NULL))[3] == 9);
  lua_settop(L, 0);
  close_host(L, NULL);
}

SPEC(memory_that_cannot_be_a_buffer_is_refused_and_not_released) {
  Probe probe = {0};
  double data[2];
  lua_State *L = open_host(NULL);
  INVALID(executors_push_buffer(L, 5, data, 1, count_release, &probe), "type");
  INVALID(executors_push_buffer(L, EXECUTORS_U8, NULL, 1, count_release, &probe), "memory");
  INVALID(executors_push_buffer(L, EXECUTORS_I32, (char *)data + 1, 1, NULL, NULL), "aligned");
  INVALID(executors_push_buffer(L, EXECUTORS_F64, data, SIZE_MAX, count_release, &probe), "long");
  close_host(L, NULL);
  CHECK(probe.releases.value == 0);
}

static int sum_frozen_costs(void *frozen) {
  executors_frozen *units = executors_frozen_field(frozen, "units").table;
  double sum = 0;
  for (int64_t i = 1; i <= executors_frozen_length(units); i++)
    sum += executors_frozen_field(executors_frozen_at(units, i).table, "cost").number;
  return sum != 3.5;
}

SPEC(c_reads_a_frozen_table_on_any_thread_and_after_its_state_has_closed) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  CHECK(run_chunk(L, "local first = { cost = 1 } "
                     "return E.freeze { units = { first, { cost = 2.5 } }, [first] = 'a\\0b', "
                     "  [true] = false, [2] = 1 << 62, [0.5] = true }, {}, E.newAtomic()"));
  executors_frozen *frozen = executors_to_frozen(L, 1);
  CHECK(frozen && !executors_to_frozen(L, 2) && !executors_to_frozen(L, 3));
  OK(finish(submit(pool, sum_frozen_costs, frozen, NULL)));
  OK(executors_push_frozen(L, frozen));
  CHECK(lua_rawequal(L, 1, -1));
  INVALID(executors_push_frozen(L, NULL), "NULL");
  executors_pool_release(pool);
  lua_close(L);

  executors_value key, value;
  int count = 0;
  for (size_t cursor = 0; executors_frozen_next(frozen, &cursor, &key, &value); count++) {
    executors_value found = executors_frozen_get(frozen, key);
    CHECK(found.type == value.type && found.integer == value.integer && found.table == value.table);
    CHECK(key.type != EXECUTORS_TABLE || (value.length == 3 && !memcmp(value.string, "a\0b", 4)));
  }
  CHECK(count == 5);
  value = executors_frozen_get(frozen, (executors_value){EXECUTORS_FLOAT, .number = 2});
  CHECK(value.type == EXECUTORS_INTEGER && value.integer == (int64_t)1 << 62);
  CHECK(executors_frozen_at(executors_frozen_field(frozen, "none").table, 1).type == EXECUTORS_NIL);

  executors_frozen *units = executors_frozen_retain(executors_frozen_field(frozen, "units").table);
  executors_frozen_release(frozen);
  L = ledger_open_state();
  OK(executors_push_frozen(L, units));
  executors_frozen_release(units);
  lua_setglobal(L, "Units");
  CHECK(run_chunk(L, "assert(Units[2].cost == 2.5)"));
  close_host(L, NULL);
}
