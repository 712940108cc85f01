"""MetaWorld's 50 tasks, divided as in ReWiND (Zhang et al., 2025), with instructions that a language model wrote.

The first wording of each task is its instruction.
"""

TRAINING = {
    "button-press": "Press the button from the front|Push the button in|Press the button on the side of the box"
    "|Move forward and depress the button|Hit the front button",
    "button-press-topdown-wall": "Press the button from above, past the wall|Go over the wall and push the button down"
    "|Avoid the wall and press the top button|Push down on the button behind the wall|Depress the button from the top",
    "coffee-pull": "Pull the mug away from the coffee machine|Take the coffee cup out of the machine"
    "|Drag the mug back from the coffee maker|Grab the cup and pull it out|Remove the coffee mug",
    "dial-turn": "Turn the dial|Rotate the dial|Spin the knob around|Twist the round dial|Give the knob a half turn",
    "door-open": "Open the door|Pull the door open|Swing the door of the safe open|Open the cabinet door by its handle"
    "|Get the door to open",
    "door-unlock": "Unlock the door|Turn the lock to unlock the door|Release the door's lock"
    "|Rotate the latch so that the door is unlocked|Undo the lock on the safe",
    "drawer-close": "Close the drawer|Push the drawer shut|Slide the drawer in|Shut the open drawer"
    "|Push the drawer until it is closed",
    "faucet-open": "Open the faucet|Turn the tap on|Rotate the faucet's lever to open it|Switch on the water tap"
    "|Turn on the faucet",
    "hand-insert": "Put the block down into the hole|Insert the block into the hole in the table"
    "|Pick up the cube and lower it into the pit|Place the block in the opening|Move the cube into the hole",
    "handle-press": "Press the handle down|Push down on the handle|Lower the handle|Force the lever downwards"
    "|Push the handle to the bottom",
    "handle-pull-side": "Pull the handle up from the side|Lift the sideways handle|Raise the handle at the side"
    "|Grip the side handle and pull it upwards|Pull up the lever sideways",
    "peg-insert-side": "Insert the peg into the side of the box|Put the peg in the hole sideways"
    "|Pick up the peg and slide it into the box|Plug the peg into the socket|Fit the peg into its hole",
    "pick-place": "Pick up the puck and place it at the goal|Lift the puck to the target"
    "|Grasp the puck and carry it to the goal|Pick the red object up and bring it to the marker"
    "|Move the puck through the air to the target",
    "plate-slide": "Slide the plate into the cabinet|Push the plate forward into the rack|Slide the disc into the net"
    "|Move the plate forward until it is inside|Shove the plate in",
    "plate-slide-back-side": "Slide the plate out of the cabinet sideways|Pull the plate out to the side"
    "|Take the disc sideways out of the net|Drag the plate sideways from the rack|Get the plate out from the side",
    "push": "Push the puck to the goal|Slide the puck forward to the target|Shove the red object to the marker"
    "|Move the puck along the table to the goal|Nudge the puck onto the target",
    "reach": "Reach the goal|Move the gripper to the target|Reach for the marker|Bring the hand to the goal position"
    "|Go to the target point",
    "stick-pull": "Pull the thermos with the stick|Grasp the stick and use it to pull the jug"
    "|Hook the thermos with the stick and drag it|Use the rod to pull the bottle|Drag the jug with the tool",
    "stick-push": "Push the thermos with the stick|Grasp the stick and use it to push the jug"
    "|Shove the thermos away with the stick|Use the rod to push the bottle|Move the jug forward with the tool",
    "window-open": "Open the window|Slide the window open|Push the window's handle to open it"
    "|Move the window pane aside|Get the window open",
}
UNSEEN = {
    "button-press-topdown": "Press the button from above|Push the top button down|Come down on the button"
    "|Press down the button on top of the box",
    "button-press-wall": "Press the button from the front, behind the wall|Go around the wall and push the button in"
    "|Get past the wall and hit the front button|Push in the button that the wall hides",
    "coffee-button": "Press the button on the coffee machine|Start the coffee maker|Push the coffee machine's button"
    "|Switch the coffee machine on",
    "coffee-push": "Push the mug under the coffee machine|Slide the coffee cup into the machine"
    "|Move the mug up to the coffee maker|Put the cup under the spout",
    "door-close": "Close the door|Push the door shut|Swing the door of the safe closed|Shut the cabinet door",
    "door-lock": "Lock the door|Turn the lock to lock the door|Engage the door's lock|Push the latch down to lock it",
    "faucet-close": "Close the faucet|Turn the tap off|Rotate the faucet's lever to close it|Shut off the water",
    "handle-press-side": "Press the handle down from the side|Lower the sideways handle|Push down the side handle"
    "|Force the lever at the side downwards",
    "handle-pull": "Pull the handle up|Lift the handle|Raise the lever|Grip the handle and pull it upwards",
    "pick-place-wall": "Pick up the puck and place it over the wall|Lift the puck across the wall to the target"
    "|Carry the puck past the wall to the goal|Take the red object over the barrier",
    "plate-slide-back": "Slide the plate back out of the cabinet|Pull the plate out of the rack"
    "|Take the disc back from the net|Drag the plate towards you",
    "plate-slide-side": "Slide the plate into the cabinet sideways|Push the plate into the rack at the side"
    "|Move the disc sideways into the net|Shove the plate in from the side",
    "push-back": "Push the puck back to the goal|Slide the puck backwards to the target"
    "|Bring the puck back along the table|Move the object back to the marker",
    "reach-wall": "Reach the goal behind the wall|Move the gripper over the wall to the target"
    "|Reach past the wall for the marker|Bring the hand to the goal, avoiding the wall",
    "soccer": "Kick the ball into the net|Score a goal with the football|Push the soccer ball into the goal"
    "|Roll the ball into the net",
    "sweep-into": "Sweep the block into the hole|Slide the cube into the pit|Brush the block into the opening"
    "|Push the cube along the table into the hole",
    "window-close": "Close the window|Slide the window shut|Push the window's handle to close it|Shut the window pane",
}
OTHERS = {
    "assembly": "Put the ring on the peg|Fit the nut onto the post",
    "basketball": "Dunk the ball into the basket|Put the basketball through the hoop",
    "bin-picking": "Move the cube from one bin to the other|Pick the block out of the bin and put it in the next",
    "box-close": "Put the lid on the box|Cover the box",
    "disassemble": "Take the ring off the peg|Lift the nut from the post",
    "drawer-open": "Open the drawer|Pull the drawer out",
    "hammer": "Hammer in the nail|Hit the nail with the hammer",
    "lever-pull": "Pull the lever up|Raise the lever by a quarter turn",
    "peg-unplug-side": "Unplug the peg from the side of the box|Pull the peg out sideways",
    "pick-out-of-hole": "Pick the puck out of the hole|Lift the object from the pit",
    "push-wall": "Push the puck around the wall to the goal|Slide the puck past the wall to the target",
    "shelf-place": "Put the block on the shelf|Place the cube on the shelf",
    "sweep": "Sweep the block to the edge of the table|Slide the cube off to the side",
}
TASKS = TRAINING | UNSEEN | OTHERS
ONLINE = (
    *("button-press-wall", "coffee-button", "door-lock", "faucet-close"),
    *("handle-press-side", "reach-wall", "sweep-into", "window-close"),
)
"""The unseen tasks that ReWiND's policies learn."""


def wordings_of(task: str) -> list[str]:
    return TASKS[task].split("|")
