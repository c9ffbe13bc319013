"""Traffic, holds, retention edits, sweeps, purges and kills, in a seeded random order."""

import random
from collections import Counter

from testbed.deployment import eventually
from testbed.registry import traces_of
from testbed.trees import grow
from tests.helpers import add_hold, becomes_clean, command, edit_settings, names_of, sweep

RULES = (
    {"state": "EXTERNALLY_TERMINATED", "keep": "7d"},
    {"definition": "update_school_data", "keep": "2h"},
)


class Operator:
    """Acts on a registry, and keeps its own record of the names that must not be deleted."""

    def __init__(self, deployment, seed):
        self.deployment = deployment
        self.registry = deployment.registry
        self.rng = random.Random(seed)
        self.running = []
        self.ended = []
        self.held = {}
        """The names under each hold, by its number."""
        self.held_definitions = {}
        self.retained = [set() for _ in RULES]
        """The names that each rule keeps."""
        self.rules_in_force = set()

    @property
    def protected(self):
        return set().union(*self.held.values(), *self.retained)

    async def traffic(self):
        trees = [grow(self.rng) for _ in range(5)]
        await self.registry.start([instance for tree in trees for instance in tree])
        self.running += trees
        for number, definition in self.held_definitions.items():
            self.held[number] |= names_with(definition, trees)
        self.rng.shuffle(self.running)
        ending = [self.running.pop() for _ in range(4)]
        await self.end(ending[:3], announce=True)
        await self.end(ending[3:], announce=False)

    async def end(self, trees, *, announce):
        for number in self.rules_in_force:
            self.retained[number] |= names_kept_by(RULES[number], trees)
        self.ended += trees
        await self.registry.end([one for tree in trees for one in tree], announce=announce)

    async def hold_a_tree(self):
        tree = self.rng.choice(self.running + self.ended[-4:])
        number = await add_hold(self.deployment, self.rng.choice(tree).id)
        self.held[number] = names_of(tree) & await self.registry.stored()

    async def hold_a_definition(self):
        definition = self.rng.choice(self.ended)[0].definition
        number = await add_hold(self.deployment, "--definition", definition)
        covered = names_with(definition, self.running + self.ended)
        self.held[number] = covered & await self.registry.stored()
        self.held_definitions[number] = definition

    async def release(self):
        if self.held:
            number = self.rng.choice(list(self.held))
            del self.held[number]
            self.held_definitions.pop(number, None)
            await command(self.deployment, "hold", "release", number, "--yes")

    async def edit_retention(self):
        await self.set_rules(self.rules_in_force ^ {self.rng.randrange(len(RULES))})

    async def set_rules(self, numbers):
        for number in self.rules_in_force - numbers:
            self.retained[number].clear()
        self.rules_in_force = numbers
        rules = [RULES[number] for number in sorted(numbers)]
        await edit_settings(self.deployment, {"cleanup.retention": rules})

    async def sweep(self):
        await sweep(self.deployment)

    async def purge(self):
        """It ends a period early, but neither a hold nor a running instance."""
        ended = self.rng.choice(self.ended[-8:])
        for names in self.retained:
            names -= names_of(ended)
        ids = (ended[0].id, self.rng.choice(self.running)[0].id)
        await command(self.deployment, "purge", *ids, "--yes", "--force", exit_code=1)

    async def kill(self):
        await self.traffic()
        await self.deployment.kill_workers()
        successor = self.deployment.launch()
        await eventually(lambda: successor.logs("starting"))


def names_with(definition, trees):
    covered = [tree for tree in trees if any(one.definition == definition for one in tree)]
    return names_of(instance for tree in covered for instance in tree)


def names_kept_by(rule, trees):
    names = set()
    for tree in trees:
        if tree[0].definition == rule.get("definition"):
            names |= names_of(tree)
        matching = {instance.id for instance in tree if instance.end_state == rule.get("state")}
        items = [item for instance in tree for item in instance.items]
        for item in items:
            if item.needed_by in matching:
                names.update(traces_of(item.name))
    return names


async def test_nothing_protected_goes_nothing_stays_and_the_report_adds_up(deployment, registry):
    deployment.use_engine()
    operator = Operator(deployment, seed=1)
    await deployment.run()
    actions = 3 * [
        operator.hold_a_tree,
        operator.release,
        operator.edit_retention,
        operator.sweep,
        operator.purge,
    ]
    actions += 2 * [operator.hold_a_definition, operator.release, operator.kill]
    operator.rng.shuffle(actions)
    for action in actions:
        await operator.traffic()
        await action()
        assert (await registry.audit()).lost == [], action.__name__
        assert operator.protected - await registry.stored() == set(), action.__name__
    await deployment.caught_up()
    assert operator.protected - await registry.stored() == set()

    while operator.held:
        await operator.release()
    if operator.rules_in_force:
        await operator.set_rules(set())
    await operator.end(operator.running, announce=True)
    await deployment.caught_up()
    await operator.sweep()  # for the ends that were lost
    await becomes_clean(registry, start_data=False)
    await operator.sweep()  # for untraced start keys, which wait while any of their roots does
    await becomes_clean(registry)

    ended = Counter(instance.definition for tree in operator.ended for instance in tree)

    async def adds_up():
        rows = (await command(deployment, "report"))["definitions"]
        assert {row["key"]: row["ended"] for row in rows} == ended
        return {row["key"]: row["erased"] for row in rows} == ended

    await eventually(adds_up)
