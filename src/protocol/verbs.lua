
-- The general form of each call. `reply.rs` reads the replies.

local MAX_WAITERS = 32
-- A place in the queue lasts this long, and a retry rewrites it only when it is getting old.
local PLACE_MS, PLACE_OLD_MS = 400, 250

local verbs = {}

-- Tells the waiters that can now enter. The user may have no right to publish.
local function hint(lock)
  local load = survey(lock.holders, #lock.holders)
  for _, waiter in ipairs(lock.waiters) do
    load = load + waiter.mode.weight
    if load > waiter.mode.capacity then return end
    try('PUBLISH', 'redlatch:' .. sub(waiter.id, 1, 16), lock.key)
  end
end

local function leave_queue(lock, place)
  if not place then return end
  table.remove(lock.waiters, place)
  save(lock, true)
  hint(lock)
end

-- Always writes, because WAIT covers only the writes of its own connection.
local function prolong(lock, at, span, state, claim)
  local old = lock.holders[at]
  lock.holders[at] = new_entry(state or old.state, old.id, math.max(old.deadline, now + span),
    old.stamp, claim or claim_of(old))
  save(lock, true)
  return old.stamp
end

-- The key of the article's class, after its holder died between SETNX and EXPIRE.
local function is_stale(lock, span)
  local value = lock.foreign
  return type(value) == 'string' and #value == 13 and find(value, '^%d+$')
    and now - value > span and call('PTTL', lock.key) == -1
end

-- Only the earliest tickets are stored. A later one is shown again on each retry.
local function keep_place(lock, id, claim, ticket, place, ahead)
  local waiters = lock.waiters
  if ahead >= MAX_WAITERS or place and waiters[place].deadline - now > PLACE_OLD_MS then return end
  local entry = new_entry('wait', id, now + PLACE_MS, ticket, claim)
  if place then waiters[place] = entry else table.insert(waiters, ahead + 1, entry) end
  waiters[MAX_WAITERS + 1] = nil
  save(lock)
end

-- Options: "queue" keeps a place if refused, "once" heeds a done mark, "stale" takes over a stale
-- key, and a number is the ticket from an earlier refusal.
function verbs.lock(lock, id, span, claim, options)
  if lock.foreign then
    if not (find(options, 'stale') and is_stale(lock, span)) then
      return { 'foreign', call('PTTL', lock.key) }
    end
    lock.foreign = nil
  end
  local holders, waiters, mode = lock.holders, lock.waiters, mode_of(claim)
  local at, mine = position(holders, id)
  if mine and mine.state == 'hold' then return prolong(lock, at, span) end

  local place, waiting = position(waiters, id)
  local first = holders[1] or waiters[1]
  local verdict = lock.done and find(options, 'once') and 'done'
    or first and first.mode.permits ~= mode.permits and 'mixed'
  if verdict then
    leave_queue(lock, place)
    return { verdict }
  end

  local ticket = waiting and waiting.stamp or tonumber(string.match(options, '%d+'))
  local ahead = place and place - 1 or #waiters
  while ticket and ahead > 0 and waiters[ahead].stamp > ticket do ahead = ahead - 1 end
  ticket = ticket or math.max(micros, ahead > 0 and waiters[ahead].stamp or 0)

  -- Those ahead count as if they held it, so nobody overtakes a waiter that it would delay.
  local held, holder_lapses = survey(holders, #holders)
  local promised, waiter_lapses = survey(waiters, ahead)
  local fits = held + promised + mode.weight <= mode.capacity
  local full = #holders > 0 and #holders + ahead >= MAX_HOLDERS
  if fits and not full and not mine then
    local token = next_token()
    if place then table.remove(waiters, place) end
    holders[#holders + 1] = new_entry('hold', id, now + span, token, claim)
    save(lock)
    return token
  end

  if find(options, 'queue') then keep_place(lock, id, claim, ticket, place, ahead)
  else leave_queue(lock, place) end
  local lapses = ahead > 0 and waiter_lapses or holder_lapses
  return { fits and full and 'full' or 'busy', micros, holders[1] and holders[1].line or '',
    ticket, ahead, lapses - now }
end

-- The same, for a name that is known to be taken: it skips the attempt in common.lua.
verbs.retry = verbs.lock

-- Removes a holder or a waiter. 2 means that another client is next in line.
function verbs.free(lock, id)
  local at = position(lock.holders, id)
  if not at then
    leave_queue(lock, (position(lock.waiters, id)))
    return 0
  end
  table.remove(lock.holders, at)
  save(lock, true)
  hint(lock)
  local next_up = lock.waiters[1]
  return next_up and sub(next_up.id, 1, 16) ~= sub(id, 1, 16) and 2 or 1
end

-- Frees the lock and marks the work as done for `span`, in one write.
function verbs.finish(lock, id, span, claim)
  if lock.done and lock.done.id == id then return 1 end
  if not position(lock.holders, id) then return 0 end
  lock.done = new_entry('done', id, now + span, micros, claim)
  return verbs.free(lock, id)
end

local function as_holder(change)
  return function(lock, id, span, claim)
    local at, holder = position(lock.holders, id)
    if not at then return 0 end
    if holder.state == 'revoked' then return { 'revoked' } end
    change(lock, at, span, claim)
    return 1
  end
end

verbs.renew = as_holder(function(lock, at, span) prolong(lock, at, span) end)
verbs.revoke = as_holder(function(lock, at) prolong(lock, at, 0, 'revoked') end)
verbs.share = as_holder(function(lock, at, _, claim)
  prolong(lock, at, 0, nil, claim)
  hint(lock)
end)

-- Gives the hold of the id `from` to `id`, with a new token. A copy leaves `from` holding too.
local function transfer(copy)
  return function(lock, id, span, claim, from)
    local at, mine = position(lock.holders, id)
    if mine then return mine.state == 'hold' and prolong(lock, at, span) or { 'revoked' } end
    local source, old = position(lock.holders, from)
    if not old or old.mode ~= mode_of(claim) then return 0 end
    if old.state == 'revoked' then return { 'revoked' } end
    local token = next_token()
    lock.holders[copy and #lock.holders + 1 or source] =
      new_entry('hold', id, math.max(old.deadline, now + span), token, claim)
    save(lock)
    return token
  end
end

verbs.move, verbs.copy = transfer(false), transfer(true)

function verbs.inspect(lock)
  if lock.foreign then return { 'foreign', call('PTTL', lock.key) } end
  return { 'entries', micros, (serialize(lock)) }
end

-- A key is parsed once per batch, and one call's error is that call's reply.
local loaded = {}
local function run(key, at)
  local verb = ARGV[at]
  loaded[key] = loaded[key] or load(key)
  if verb == 'free' then return verbs.free(loaded[key], ARGV[at + 1]) end
  return verbs[verb](loaded[key], ARGV[at + 1], tonumber(ARGV[at + 2]), ARGV[at + 3], ARGV[at + 4])
end

for i = 1, #remaining, 2 do
  local key = KEYS[remaining[i]]
  local ok, reply = pcall(run, key, remaining[i + 1])
  if not ok then
    loaded[key] = nil
    reply = type(reply) == 'table' and reply or { err = reply }
  end
  replies[remaining[i]] = reply
end
return replies
